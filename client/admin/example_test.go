package admin_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/soe-router/soe/client/admin"
)

func Example() {
	ctx := context.Background()
	cluster, err := admin.Dial(ctx, admin.Config{Seeds: []string{"127.0.0.1:7420"}, Key: os.Getenv("SOE_ADMIN_KEY")})
	if err != nil {
		log.Print(err)
		return
	}
	defer cluster.Close()

	app, key, err := cluster.AddApp(ctx, "shop", "billing", "stock/reserve.*")
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Printf("%s logs in with %s\n", app.Name, key)
}
