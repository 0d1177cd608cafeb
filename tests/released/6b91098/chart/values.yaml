a: a
