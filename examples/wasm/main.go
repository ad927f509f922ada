// Command wasm is a module with two examples: tags.go and orders.go. Build it with
//
//	GOOS=wasip1 GOARCH=wasm go build -buildmode=c-shared -o example.wasm ./examples/wasm
package main

import "tabletd/guest"

func init() {
	guest.Register("example.TagUnion", tagUnion)
	guest.Register("example.HasTag", hasTag)
	guest.Register("example.OrderTotal", orderTotal)
	guest.Register("example.OrderLines", orderLines)
}

// The server never calls main.
func main() {}
