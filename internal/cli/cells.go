package cli

import (
	"encoding/json"
	"fmt"
	"io"

	"tabletd/cell"
)

type KeyView struct {
	Row        string `json:"row"`
	Family     string `json:"family"`
	Qualifier  string `json:"qualifier"`
	Visibility string `json:"visibility"`
	Timestamp  int64  `json:"timestamp"`
}

type cellView struct {
	KeyView
	Value string `json:"value"`
}

func ViewKey(k *cell.Key) KeyView {
	return KeyView{cell.Escape(k.Row), cell.Escape(k.Family), cell.Escape(k.Qualifier), cell.Escape(k.Visibility), k.Timestamp}
}

func CellPrinter(out io.Writer, asJSON bool) func(*cell.Entry) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	return func(e *cell.Entry) error {
		v := cellView{ViewKey(&e.Key), cell.Escape(e.Value)}
		if asJSON {
			return encoder.Encode(v)
		}
		_, err := fmt.Fprintf(out, "%s %s:%s [%s]\t%s\n", v.Row, v.Family, v.Qualifier, v.Visibility, v.Value)
		return err
	}
}

func FormatEnd(row []byte, unbounded string) string {
	if row == nil {
		return unbounded
	}
	return cell.Escape(row)
}
