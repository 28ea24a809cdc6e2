package api_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"os"
	"testing"

	"github.com/postern-sh/postern/internal/api"
)

var update = flag.Bool("update", false, "rewrite docs/openapi.json")

func TestOpenAPIDocumentIsCurrent(t *testing.T) {
	const path = "../../docs/openapi.json"
	want, err := json.MarshalIndent(api.OpenAPI(), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	want = append(want, '\n')
	if *update {
		if err := os.WriteFile(path, want, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("docs/openapi.json is stale (%v): run go test ./internal/api -run OpenAPI -update", err)
	}
}
