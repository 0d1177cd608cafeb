package more

// Brew gives the coverage profile something to count.
func Brew() string { return "tea" }
