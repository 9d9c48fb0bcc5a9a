package httpcache

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"io"
	"slices"
)

// comparedFields are the header fields that verification compares. Others, such as Date, Expires or a
// request's id, differ between two runs of a handler that is right.
var comparedFields = []string{"Content-Disposition", "Content-Language", "Content-Type", "Location"}

// maxInflatedBytes limits how much of a gzip body is compared.
const maxInflatedBytes = 64 << 20

// canCompare reports whether a difference between two responses would mean that the page has changed.
// It would not for different ranges, or for bytes in a coding that cannot be undone here.
func canCompare(stored, loaded *response) bool {
	return stored.coding == loaded.coding &&
		slices.Equal(stored.header()["Content-Range"], loaded.header()["Content-Range"]) &&
		(stored.coding == "" || stored.coding == "gzip" || bytes.Equal(stored.Body, loaded.Body))
}

// diff names the first part in which two responses differ.
func diff(stored, loaded *response) (path string, differ bool) {
	if stored.Status != loaded.Status {
		return "Status", true
	}
	was, is := stored.header(), loaded.header()
	for _, name := range comparedFields {
		if !slices.Equal(was[name], is[name]) {
			return "Header." + name, true
		}
	}
	if bytes.Equal(stored.Body, loaded.Body) ||
		stored.coding == "gzip" && inflatedSum(stored.Body) == inflatedSum(loaded.Body) {
		return "", false
	}
	return "Body", true
}

// inflatedSum returns a digest of what a gzip body holds, or of the body itself if it is not whole.
// Servers put the time, or random padding, in the gzip header.
func inflatedSum(body []byte) [sha256.Size]byte {
	sum := sha256.New()
	r, err := gzip.NewReader(bytes.NewReader(body))
	if err == nil {
		_, err = io.Copy(sum, io.LimitReader(r, maxInflatedBytes))
	}
	if err != nil {
		return sha256.Sum256(body)
	}
	return [sha256.Size]byte(sum.Sum(nil))
}
