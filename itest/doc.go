// Package itest tests tabletd as its users meet it: a running server, through
// Thrift and HTTP on loopback. It has tests only.
package itest
