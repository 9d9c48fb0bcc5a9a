// Package idkey reads a service's Encryption.IDKey, for the tool and the proxy.
package idkey

import (
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/lamina/lamina/internal/seal"
)

// Variable is the environment variable that holds the key. No flag does, since other users of a host can read a
// command line.
const Variable = "LAMINA_ID_KEY"

// Parse decodes the text that came from source. Its error names the source, and does not quote the text.
func Parse(source, text string) ([]byte, error) {
	key, err := base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(key) != seal.KeySize {
		return nil, fmt.Errorf("%s must hold the id key's %d bytes in base64, and nothing else", source, seal.KeySize)
	}
	return key, nil
}
