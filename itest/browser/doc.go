// Package browser tests the status page in headless Chromium, behind the build
// tag browser. It is a module of its own, so that the browser's driver stays out
// of tabletd's go.mod, and knows the server only as a program.
package browser
