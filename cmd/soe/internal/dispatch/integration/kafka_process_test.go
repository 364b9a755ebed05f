//go:build kafka && linux

package integration

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/soe-router/soe/test/rig"
)

var kafkaVersion = flag.String("kafka-version", "", "the `version` of the real Kafka broker (default: that in testdata/pom.xml)")

// javaOptions suit a program that runs for seconds: they save CPU time and memory.
var javaOptions = []string{
	"-Xms256m", "-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
	"-XX:MetaspaceSize=128m", "-XX:+UnlockDiagnosticVMOptions", "-XX:-BytecodeVerificationRemote",
}

// A kafkaProcess is Apache Kafka in a JVM. It keeps its addresses and its data when it is
// started again.
type kafkaProcess struct {
	// plaintext and secure are its listeners for clients.
	plaintext, secure kafkaBroker

	classPath, dir, config string
	log                    rig.Output
	cmd                    *exec.Cmd
	// exited is closed when cmd has ended.
	exited chan struct{}
}

// startRealKafka has Maven fetch the broker's jars, and runs the broker until the test ends.
func startRealKafka(t *testing.T) *kafkaProcess {
	dir, certificates := t.TempDir(), newKafkaCertificates(t)
	k := &kafkaProcess{
		plaintext: kafkaBroker{address: reserveAddress(t)},
		secure:    kafkaBroker{address: reserveAddress(t), certificates: certificates},
		classPath: fetchKafka(t), dir: dir, config: filepath.Join(dir, "server.properties"),
	}
	variables := map[string]string{
		"plaintext": k.plaintext.address, "secure": k.secure.address, "controller": reserveAddress(t),
		"dir": dir, "ca": certificates.caFile, "minSessionTimeout": fmt.Sprint(kafkaMinSessionTimeout.Milliseconds()),
	}
	template, err := os.ReadFile("testdata/server.properties")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(k.config, []byte(os.Expand(string(template), func(name string) string { return variables[name] })), 0o600))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "keystore.pem"), slices.Concat(certificates.pair.KeyPEM, certificates.pair.CertPEM), 0o600))

	format := []string{"kafka.tools.StorageTool", "format", "--config", k.config, "--cluster-id", "c29lLWRpc3BhdGNoLXRlcw"}
	for _, m := range []string{"scram-sha-256", "scram-sha-512"} {
		format = append(format, "--add-scram", fmt.Sprintf("%s=[name=%s,password=%s]", strings.ToUpper(m), m, kafkaPassword))
	}
	mustRun(t, k.java(format...))
	t.Cleanup(func() {
		if k.cmd != nil {
			k.stop(t, syscall.SIGKILL)
		}
		if t.Failed() {
			log := k.log.String()
			t.Logf("the broker's log ends with:\n%s", log[max(len(log)-4000, 0):])
		}
	})
	k.start(t)
	return k
}

// fetchKafka returns the class path of the broker.
func fetchKafka(t *testing.T) string {
	file := filepath.Join(t.TempDir(), "classpath")
	maven := exec.CommandContext(t.Context(), "mvn", "--batch-mode", "--quiet", "--file", "testdata/pom.xml", "dependency:build-classpath", "-Dmdep.outputFile="+file)
	if *kafkaVersion != "" {
		maven.Args = append(maven.Args, "-Dkafka.version="+*kafkaVersion)
	}
	maven.Env = append(os.Environ(), "MAVEN_OPTS="+strings.Join(javaOptions, " ")+" "+os.Getenv("MAVEN_OPTS"))
	mustRun(t, maven)
	classPath, err := os.ReadFile(file)
	rig.Must(t, err)
	return string(classPath)
}

func mustRun(t *testing.T, cmd *exec.Cmd) {
	t.Helper()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args[0], err, output)
	}
}

// reserveAddress returns an address that no other test is given, even while the broker is
// down. Linux lets the broker listen there, because this socket is bound but does not listen.
func reserveAddress(t *testing.T) string {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	rig.Must(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	rig.Must(t, syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1))
	rig.Must(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(fd)
	rig.Must(t, err)
	return fmt.Sprint("127.0.0.1:", bound.(*syscall.SockaddrInet4).Port)
}

// java returns a command that runs one of Kafka's main classes, and does not outlive the test.
func (k *kafkaProcess) java(args ...string) *exec.Cmd {
	cmd := exec.Command("java", slices.Concat(javaOptions, args)...)
	// Java decodes its arguments by the locale, and the password is not ASCII.
	cmd.Env = append(os.Environ(), "CLASSPATH="+k.classPath, "LC_ALL=C.UTF-8")
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// start starts the broker, and waits until it serves clients.
func (k *kafkaProcess) start(t *testing.T) {
	const ready = "Kafka Server started"
	before := len(k.log.String())
	cmd, exited := k.java("kafka.Kafka", k.config), make(chan struct{})
	cmd.Stdout, cmd.Stderr = &k.log, &k.log
	rig.Must(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // Only a signal ends it, unless it fails to start.
		close(exited)
	}()
	k.cmd, k.exited = cmd, exited
	rig.Eventually(t, func() error {
		select {
		case <-exited:
			t.Fatal("the broker has exited")
		default:
		}
		if !strings.Contains(k.log.String()[before:], ready) {
			return fmt.Errorf("the broker has not said %q", ready)
		}
		return nil
	})
}

// firstSegment returns the path of the file that holds a partition's first records.
func (k *kafkaProcess) firstSegment(topic string, partition int) string {
	return filepath.Join(k.dir, "data", fmt.Sprint(topic, "-", partition), "00000000000000000000.log")
}

// stop sends the broker a signal, and waits until it has exited.
func (k *kafkaProcess) stop(t *testing.T, signal syscall.Signal) {
	_ = k.cmd.Process.Signal(signal) // It may have exited already.
	select {
	case <-k.exited:
	case <-time.After(testTimeout):
		t.Fatalf("the broker still runs after the signal %q", signal)
	}
}
