module example.com/beyond

go 1.24
