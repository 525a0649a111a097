package main

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// prometheusServer is the URL of a real Prometheus.
type prometheusServer string

// As under the Prometheus Operator, the targets have a label "service", which displaces ours.
const prometheusConfig = `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: pods
    static_configs:
      - {targets: %s, labels: {namespace: prod, service: billing}}
`

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

// startPrometheus has it scrape the addresses, and evaluate deploy/alerts.yml.
func startPrometheus(t *testing.T, addresses []string) prometheusServer {
	rules, err := filepath.Abs("../../deploy/alerts.yml")
	require.NoError(t, err)
	targets, err := json.Marshal(addresses)
	require.NoError(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, prometheusConfig, rules, targets), 0o600))

	// Prometheus cannot be given a listener. If the port is taken before it binds, it exits, and another is tried.
	for range 5 {
		free := listen(t)
		address := free.Addr().String()
		require.NoError(t, free.Close())
		process := exec.CommandContext(t.Context(), "prometheus", "--config.file", config, "--log.level", "warn",
			"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address)
		process.Stderr = t.Output()
		require.NoError(t, process.Start())
		exited := make(chan struct{})
		go func() {
			_ = process.Wait() // it is killed as the test ends
			close(exited)
		}()
		t.Cleanup(func() { <-exited })

		server := prometheusServer("http://" + address)
		if server.awaitReady(exited) {
			return server
		}
	}
	require.FailNow(t, "Prometheus does not start")
	return ""
}

func (p prometheusServer) awaitReady(exited <-chan struct{}) bool {
	for {
		select {
		case <-exited:
			return false
		case <-time.After(100 * time.Millisecond):
		}
		reply, err := http.Get(string(p) + "/-/ready")
		if err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK {
			return true
		}
	}
}

type sample struct {
	labels map[string]string
	value  float64
}

func (p prometheusServer) query(t *assert.CollectT, query string) (samples []sample) {
	reply, err := http.PostForm(string(p)+"/api/v1/query", url.Values{"query": {query}})
	require.NoError(t, err)
	var answer struct {
		Error string
		Data  struct {
			Result []struct {
				Metric map[string]string
				Value  [2]json.RawMessage
			}
		}
	}
	require.NoError(t, json.NewDecoder(reply.Body).Decode(&answer))
	require.NoError(t, reply.Body.Close())
	require.Empty(t, answer.Error, query)
	for _, series := range answer.Data.Result {
		var text string
		require.NoError(t, json.Unmarshal(series.Value[1], &text))
		value, err := strconv.ParseFloat(text, 64)
		require.NoError(t, err)
		samples = append(samples, sample{series.Metric, value})
	}
	return samples
}
