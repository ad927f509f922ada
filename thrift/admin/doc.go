// Package admin is the TabletAdmin service, generated from admin.thrift by
// scripts/generate.sh. It holds no locks.
//
// It treats absent values as package proxy does. A handler never sees a nil
// struct argument: an absent one arrives empty.
package admin
