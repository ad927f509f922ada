// Package chaos tests a cluster of separate processes, on a real etcd and a real
// SeaweedFS, while they die, pause and lose each other. Its tests need the build
// tag cluster.
//
// On a busy machine a short lease can end by accident. So a test that needs one
// repeats its calls until they succeed, and a test that allows no error has a long one.
package chaos
