package config

// Ignored reports whether a property has no effect here.
func Ignored(key string) bool {
	d := lookup(key)
	return d == nil || d.effect == ""
}
