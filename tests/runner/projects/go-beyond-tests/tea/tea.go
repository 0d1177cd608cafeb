package tea

// Brew is here to be covered.
func Brew(hot bool) string {
	if hot {
		return "tea"
	}
	return "water"
}
