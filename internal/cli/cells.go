package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"tabletd/cell"
	"tabletd/internal/status"
)

type cellView struct {
	status.Key
	// Deleted is only ever set in a file: no scan returns a delete.
	Deleted bool   `json:"deleted,omitzero"`
	Value   string `json:"value"`
}

func CellPrinter(out io.Writer, asJSON bool) func(*cell.Entry) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(e *cell.Entry) error {
		v := cellView{status.NewKey(&e.Key), e.Key.Deleted, cell.Escape(e.Value)}
		if asJSON {
			return encoder.Encode(v)
		}
		mark := ""
		if v.Deleted {
			mark = " deleted"
		}
		_, err := fmt.Fprintf(out, "%s %s:%s [%s]%s\t%s\n", v.Row, v.Family, v.Qualifier, v.Visibility, mark, v.Value)
		return err
	}
}
