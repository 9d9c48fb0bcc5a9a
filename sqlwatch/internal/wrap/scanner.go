//go:build go1.27

package wrap

import "database/sql/driver"

// withScanner keeps a driver's ability to scan straight into the caller's variables.
func withScanner(r *rows) driver.Rows {
	if scanner, ok := r.Rows.(driver.RowsColumnScanner); ok {
		return scanningRows{r, scanner}
	}
	return r
}

type scanningRows struct {
	*rows
	scanner driver.RowsColumnScanner
}

func (r scanningRows) NextRow() error { return r.advance(r.scanner.NextRow) }

func (r scanningRows) ScanColumn(scan driver.ScanContext, i int, dest any) error {
	return r.scanner.ScanColumn(scan, i, dest)
}
