//go:build linux

package main

import "github.com/kinlease/kinlease"

func init() {
	newerOptions = func(w workload) []kinlease.Option {
		if w.MaxScan == 0 {
			return nil
		}
		return []kinlease.Option{kinlease.WithMaxScanInterval(w.MaxScan)}
	}
}
