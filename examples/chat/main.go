// Chat is a web chat in which each signed-in user is an endpoint. This backend only serves
// the page and hands out keys. Messages go from page to page through the cluster.
//
// Run it from the top of the repository, with the variables that "soe dev" prints and the
// gateways in its table, and open the address that it prints:
//
//	go run ./examples/chat -gateways http://127.0.0.1:7490
package main

import (
	"embed"
	"flag"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

//go:embed web
var embedded embed.FS

func main() {
	listen := flag.String("listen", "127.0.0.1:8000", "address to serve the page on")
	gateways := flag.String("gateways", "http://127.0.0.1:7490", "the gateways that pages connect to, separated by commas")
	clientDir := flag.String("client", "client/js/src", "the folder with the source of the JavaScript client")
	keyLife := flag.Duration("key-life", 10*time.Minute, "how long a page's key lasts before it needs a new one")
	flag.Parse()

	b := &backend{app: os.Getenv("SOE_APP"), appKey: os.Getenv("SOE_KEY"), gateways: strings.Split(*gateways, ","), keyLife: *keyLife}
	if b.app == "" || b.appKey == "" {
		log.Fatal(`set SOE_APP and SOE_KEY to an app that may call itself, as "soe dev" prints them`)
	}
	if _, err := os.Stat(*clientDir + "/index.js"); err != nil {
		log.Fatalf("-client must name the folder client/js/src of the repository: %v", err)
	}
	web, _ := fs.Sub(embedded, "web") // the name is valid
	mux := b.routes()
	mux.Handle("GET /", http.FileServerFS(web))
	mux.Handle("GET /soe/", http.StripPrefix("/soe", http.FileServerFS(os.DirFS(*clientDir))))

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	log.Printf("Open http://%s", listener.Addr())
	server := &http.Server{Handler: http.NewCrossOriginProtection().Handler(mux), ReadTimeout: 10 * time.Second}
	log.Fatal(server.Serve(listener))
}
