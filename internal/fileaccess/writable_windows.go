package fileaccess

import "os"

// CheckWritable only checks that the path exists. To learn more, Windows would have to open
// the file, which could disturb the process that uses it.
func CheckWritable(path string) error {
	_, err := os.Stat(path)
	return err
}
