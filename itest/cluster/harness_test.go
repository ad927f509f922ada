//go:build ignore

// The harness is itest/cluster_harness_test.go: put cluster tests in package itest,
// as itest/cluster_NAME_test.go with the tag cluster, where they share its helpers.
package cluster
