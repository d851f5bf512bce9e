// Package api holds the tests that guard the module's shape: what it exports,
// which docs/api.txt lists, and the direction in which its imports run.
package api
