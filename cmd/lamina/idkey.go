package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/lamina/lamina/cmd/lamina/internal/idkey"
	"github.com/lamina/lamina/internal/seal"
)

const maxKeyFile = 4 << 10 // bytes

// idKeyOptions say whether ids are hidden, and where the service's Encryption.IDKey is. No flag takes
// the key itself, since other users of a host can read a command line.
type idKeyOptions struct {
	hidden bool
	file   *string // nil unless the flag is given, so that an empty name is an error
}

func (o *idKeyOptions) register(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&o.hidden, "hidden", false,
		"the entity sets HideIDs; its id key is in $"+idkey.Variable+", in base64")
	cmd.Flags().Func("id-key-file", "like --hidden, with the id key in this `FILE`", func(name string) error {
		o.file = &name
		return nil
	})
}

func (o *idKeyOptions) wanted() bool { return o.hidden || o.file != nil }

// digester returns nil if ids are not hidden. Its errors do not quote the key.
func (o *idKeyOptions) digester() (*seal.Digester, error) {
	if !o.wanted() {
		return nil, nil
	}
	source := idkey.Variable
	text := os.Getenv(idkey.Variable)
	if o.file != nil {
		var err error
		source = "--id-key-file"
		text, err = readKeyFile(*o.file)
		if err != nil {
			if e, ok := errors.AsType[*fs.PathError](err); ok {
				err = e.Err // the name may be the key itself, typed in the wrong place
			}
			return nil, fmt.Errorf("%s: %w", source, err)
		}
	} else if text == "" {
		return nil, fmt.Errorf("--hidden needs the id key: set %s, or give --id-key-file FILE", idkey.Variable)
	}
	key, err := idkey.Parse(source, text)
	if err != nil {
		return nil, err
	}
	d, err := seal.NewDigester(key)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return d, nil
}

func readKeyFile(name string) (string, error) {
	f, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxKeyFile+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxKeyFile {
		return "", fmt.Errorf("the file has over %d bytes, so it is not a key", maxKeyFile)
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	return text, err
}
