package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A language is what a shape's caller and provider are written in. The zero value is Go, whose
// clients are this program itself. The others are programs in the folders of their names, which
// take the same job and the same commands.
type language string

const (
	java   language = "java"
	python language = "python"
)

// buildClients builds the language's program from this checkout, and returns its command line.
func (l language) buildClients(ctx context.Context, scratch string) ([]string, error) {
	root, err := sourceRoot(ctx)
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(root, "test", "bench", string(l))
	var steps [][]string
	var program []string
	switch l {
	case java:
		steps = [][]string{{
			"mvn", "--quiet", "--batch-mode", "--file", "client/java/pom.xml",
			"--activate-profiles", "bench", "--projects", ":soe-bench", "--also-make", "package", "-DskipTests",
		}}
		classPath := filepath.Join(folder, "target", "classes") + string(os.PathListSeparator) + filepath.Join(folder, "target", "lib", "*")
		program = []string{"java", "-cp", classPath, "bench.Main"}
	case python:
		venv := filepath.Join(scratch, "venv")
		steps = [][]string{
			{"python3", "-m", "venv", venv},
			{filepath.Join(venv, "bin", "pip"), "install", "--quiet", "./client/python", "--requirement", filepath.Join(folder, "requirements.txt")},
		}
		program = []string{filepath.Join(venv, "bin", "python"), filepath.Join(folder, "main.py")}
	}
	for _, step := range steps {
		if err := runIn(ctx, root, step...); err != nil {
			return nil, fmt.Errorf("build the clients in %s: %w", l, err)
		}
	}
	return program, nil
}

// buildSOE builds soe in the main module, so that it has the dependencies that
// users get.
func buildSOE(ctx context.Context, scratch string) (string, error) {
	root, err := sourceRoot(ctx)
	if err != nil {
		return "", err
	}
	binary := filepath.Join(scratch, "soe")
	if err := runIn(ctx, root, "go", "build", "-o", binary, "./cmd/soe"); err != nil {
		return "", fmt.Errorf("build soe: %w", err)
	}
	return binary, nil
}

// sourceRoot returns the folder of the main module.
func sourceRoot(ctx context.Context) (string, error) {
	root, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "github.com/soe-router/soe").Output()
	if err != nil {
		return "", fmt.Errorf("find SOE's source; run from test/bench: %w", err)
	}
	return strings.TrimSpace(string(root)), nil
}

// runIn runs a command in a folder. Its error has the command's output.
func runIn(ctx context.Context, dir string, command ...string) error {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command[0], err, out)
	}
	return nil
}
