//go:build integration && unix

package localstack

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// All tests share these.
var (
	config aws.Config
	// binaries is the directory of the built programs: kinlease and consumer.
	binaries string
)

func TestMain(m *testing.M) {
	err := buildAndRun(m)
	if err != nil {
		log.Fatal(err)
	}
}

func buildAndRun(m *testing.M) error {
	var err error
	config, err = Config()
	if err != nil {
		return err
	}
	binaries, err = os.MkdirTemp("", "kinlease-localstack")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(binaries) }()

	build := exec.Command("go", "build", "-buildvcs=false", "-o", binaries, "../../../cmd/kinlease", "./consumer")
	output, err := build.CombinedOutput()
	if err != nil {
		return fmt.Errorf("build the programs: %w\n%s", err, output)
	}
	m.Run()
	return nil
}

// program returns one of the binaries, set to reach LocalStack and with none of the user's AWS settings.
func program(t *testing.T, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), filepath.Join(binaries, name), args...)
	cmd.Env = []string{
		"HOME=" + t.TempDir(),
		"AWS_ENDPOINT_URL=" + *config.BaseEndpoint,
		"AWS_REGION=" + config.Region,
		"AWS_ACCESS_KEY_ID=test",
		"AWS_SECRET_ACCESS_KEY=test",
		"AWS_EC2_METADATA_DISABLED=true",
	}
	return cmd
}
