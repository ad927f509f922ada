package cli

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"tabletd/cell"
	"tabletd/internal/textfile"
)

const (
	// maxRowsBytes leaves the rows room in the 16 MiB of one call.
	maxRowsBytes = 15 << 20
	// rowOverheadBytes is the most that Thrift spends on a row's length.
	rowOverheadBytes = 4
)

// ReadRows reads a file with a row on each line, written with \xNN or in
// base64. It returns them in order, without repeats.
func ReadRows(path string, inBase64 bool) ([][]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read rows: %w", err)
	}
	defer func() { _ = f.Close() }() // only read
	decode := decodeRow
	if inBase64 {
		decode = decodeBase64
	}
	var rows [][]byte
	var size int
	for lines := textfile.NewLines(path, textfile.Decode(f)); ; {
		line, err := lines.NextContent()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		row, err := decode(strings.TrimSpace(line))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", lines.Place(), err)
		}
		if size += len(row) + rowOverheadBytes; size > maxRowsBytes {
			return nil, fmt.Errorf("%s: the rows are over the limit of %d bytes: divide the file", lines.Place(), maxRowsBytes)
		}
		rows = append(rows, row)
	}
	if len(rows) == 0 {
		return nil, fmt.Errorf(`%s holds no rows; if they start with #, write it as \x23`, path)
	}
	slices.SortFunc(rows, bytes.Compare)
	return slices.CompactFunc(rows, bytes.Equal), nil
}

func decodeBase64(line string) ([]byte, error) {
	row, err := base64.StdEncoding.DecodeString(line)
	if err != nil {
		return nil, fmt.Errorf("%.80q is not base64", line)
	}
	return row, nil
}

// decodeRow refuses a line that may mean something other than its bytes.
func decodeRow(line string) ([]byte, error) {
	switch first := line[0]; {
	case strings.Contains(line, " #") || strings.Contains(line, "\t#"):
		return nil, errors.New(`# may start a comment or be part of the row: give a comment its own line, or write # as \x23`)
	case (first == '"' || first == '\'') && len(line) > 1 && line[len(line)-1] == first:
		return nil, fmt.Errorf(`the quotes may or may not be part of the row: remove them, or write the first as \x%02X`, first)
	case strings.Contains(line, "\t"):
		return nil, errors.New(`a tab may divide columns or be part of the row: keep one row on a line, or write the tab as \x09`)
	case strings.ContainsFunc(line, unicode.IsControl):
		return nil, errors.New(`it holds a control character: write such a byte as \xNN`)
	}
	return cell.Unescape(line)
}

var (
	misread  = regexp.MustCompile(` #|^[ #"']| $`)
	spellOut = strings.NewReplacer(" ", `\x20`, "#", `\x23`, `"`, `\x22`, "'", `\x27`)
)

// FormatRowLine writes a row so that ReadRows reads it back.
func FormatRowLine(row []byte) string {
	return misread.ReplaceAllStringFunc(cell.Escape(row), spellOut.Replace)
}
