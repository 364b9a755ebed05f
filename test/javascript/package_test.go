//go:build linux

package javascript

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soe-router/soe/client"
	"github.com/soe-router/soe/test/rig"
)

// typedProgram compiles only if the package's declarations are found and are strict.
const typedProgram = `import { connect, endpointKey, json, jsonStream, messages, SoeError, type Client } from "soe-client";
const soe: Client = await connect({ seeds: "", app: "", key: "", services: { add: json((n: number) => n + 1) } });
export const sum: number = await soe.invoke<number>("a", "add", 1, { signal: AbortSignal.timeout(5) });
export const safe = (error: unknown) => error instanceof SoeError && !error.maybeRan;
// @ts-expect-error call takes bytes or text
await soe.call("a", "add", { n: 1 });
const stream = await soe.openStream("a", "echo");
export const text: ReadableStream<string> = new Blob(["hi"]).stream().pipeThrough(stream).pipeThrough(new TextDecoderStream());
for await (const n of messages<string, number>(stream)) n.toFixed();
for await (const n of soe.invokeStream<number>("a", "count", 3)) n.toFixed();
await connect({ seeds: "", app: "", key: "", streams: { count: jsonStream(async function* (to: number) { yield to; }) } });
await connect({ seeds: "", app: "", key: "", largeServices: { gzip: ({ body }) => body.pipeThrough(new CompressionStream("gzip")) } });
export const response = new Response(await soe.callLarge("a", "gzip", new Blob(["hi"]).stream()));
await connect({ seeds: "", renewKey: () => endpointKey("", "ann@chat", { expires: new Date(), several: true }) });
await soe.post("ann@chat", "say", "hi", { fallback: { app: "push", service: "send", after: 5000 } });
for (const { endpoint, error } of await soe.broadcast("*@chat", "say")) endpoint.concat(error?.code ?? "");
for await (const { since } of soe.watchEndpoints("chat", (await soe.listEndpoints("chat")).revision)) since?.getTime();
// @ts-expect-error a key must expire
await endpointKey("", "ann@chat", {});
// @ts-expect-error this end sends strings
await messages<string, number>(stream).send(1);
`

func TestThePackedPackageInstallsInAnEmptyFolderAndRunsItsExample(t *testing.T) {
	skipUnlessEnabled(t)
	c, seeds := startCluster(t, 1)
	provider := c.AddApp("echo")
	provider.Services = client.NewMux()
	provider.Services.Handle("echo", echo)
	c.Login(provider)
	key := c.AddApp("demo", "echo").Key

	run := func(dir string, args ...string) string {
		t.Helper()
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir, cmd.Env = dir, []string{"SOE_APP=demo", "SOE_KEY=" + key, "npm_config_offline=true", "npm_config_update_notifier=false"}
		stdout, _ := c.Spawn(cmd).MustExit(0)
		return strings.TrimSpace(stdout)
	}
	packed, project := t.TempDir(), t.TempDir()
	tarball := run(packageDir, "npm", "pack", "--pack-destination", packed)
	run(project, "npm", "install", "--prefix", project, "--no-audit", filepath.Join(packed, tarball))

	// The example is copied out of the package, so that it imports the package as a user's code does.
	example, err := os.ReadFile(filepath.Join(project, "node_modules/soe-client/examples/hello.js"))
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(project, "hello.mjs"), example, 0o600))
	if out := run(project, "node", "hello.mjs", seeds[0]); out != "{ hello: 'from JavaScript' }" {
		t.Errorf("the example printed %q", out)
	}

	tsc, err := filepath.Abs(packageDir + "/node_modules/.bin/tsc")
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(project, "typed.mts"), []byte(typedProgram), 0o600))
	run(project, tsc, "--noEmit", "--strict", "--module", "nodenext", "typed.mts")
}
