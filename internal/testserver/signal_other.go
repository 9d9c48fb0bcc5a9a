//go:build !unix

package testserver

import (
	"errors"
	"os"
)

var errNoSignals = errors.New("freezing a server needs Unix signals")

func freeze(*os.Process) error { return errNoSignals }
func thaw(*os.Process) error   { return errNoSignals }
