package console

// Routes returns each route's method and path, and whether it takes no key.
func Routes() map[[2]string]bool {
	public := map[[2]string]bool{}
	for _, rt := range routes() {
		public[[2]string{rt.method, rt.path}] = rt.requires == roleNone
	}
	return public
}
