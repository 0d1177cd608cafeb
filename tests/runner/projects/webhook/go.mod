module example.com/theirs

go 1.22
