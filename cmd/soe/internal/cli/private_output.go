package cli

import (
	"os"
	"runtime"
)

// makeOutputPrivate is called before a secret is printed. The shell creates the file of
// "soe keygen > admin.key", and under the usual umask every user can read it. Such a
// file becomes its owner's alone. One that has other content may be a shared log, so it
// only gets a warning. Success is silent, because standard error may be the same file.
func (c *cli) makeOutputPrivate() {
	file, ok := c.Stdout.(*os.File)
	if !ok || runtime.GOOS == "windows" { // There, the mode does not say who can read.
		return
	}
	const readableByAll = 0o004
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Mode()&readableByAll == 0 {
		return
	}
	if info.Size() > 0 || file.Chmod(0o600) != nil {
		c.notef(`Warning: the output is secret, and goes to a file that every user can read. Run "chmod 600" on it.`)
	}
}
