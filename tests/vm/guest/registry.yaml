version: 0.1
storage:
  inmemory: {}
http:
  addr: 127.0.0.1:5000
