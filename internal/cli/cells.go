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
	Value string `json:"value"`
}

func CellPrinter(out io.Writer, asJSON bool) func(*cell.Entry) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(e *cell.Entry) error {
		v := cellView{status.NewKey(&e.Key), cell.Escape(e.Value)}
		if asJSON {
			return encoder.Encode(v)
		}
		_, err := fmt.Fprintf(out, "%s %s:%s [%s]\t%s\n", v.Row, v.Family, v.Qualifier, v.Visibility, v.Value)
		return err
	}
}
