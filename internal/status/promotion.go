package status

import (
	"fmt"

	"tabletd/internal/catalog"
	"tabletd/thrift/admin"
)

// Promotion is what was done, or could be, for a tablet whose server is down.
type Promotion struct {
	Table  string `json:"table"`
	Tablet string `json:"tablet"`
	Rows
	From string `json:"from"`
	// To is empty, and CurrentAt nil, if no standby can take over.
	To            string `json:"to"`
	CurrentAt     *Time  `json:"currentAt"`
	Lossless      bool   `json:"lossless"`
	MissingWrites Count  `json:"missingWrites"`
	Promoted      bool   `json:"promoted"`
	Error         string `json:"error,omitempty"`
}

// NewPromotion puts a promotion in words.
func NewPromotion(p *admin.Promotion) Promotion {
	return Promotion{
		Printable(p.Table), catalog.TabletID(p.TabletId).String(), NewRows(p.PrevEndRow, p.EndRow), Printable(p.FromServer), Printable(p.ToServer),
		(*Time)(p.CurrentAtMs), p.Lossless, Count(p.MissingWrites), p.Promoted, Printable(p.GetError()),
	}
}

// Text says who takes over, and at what price.
func (p Promotion) Text() string {
	text := fmt.Sprintf("%s %s %s, of the server at %s\n  ", p.Table, p.Tablet, p.Range(), p.From)
	switch {
	case p.Promoted && p.Error != "":
		return text + fmt.Sprintf("The standby at %s has taken over.\n  %s\n  It does not serve yet: %s\n", p.To, p.loss(), p.Error)
	case p.Promoted:
		return text + fmt.Sprintf("The standby at %s has taken over.\n  %s\n", p.To, p.loss())
	case p.To == "":
		return text + fmt.Sprintf("No standby can take over: %s\n", p.Error)
	case p.Error != "":
		return text + fmt.Sprintf("The standby at %s did not take over: %s\n", p.To, p.Error)
	}
	return text + fmt.Sprintf("The standby at %s would take over.\n  %s\n", p.To, p.loss())
}

func (p Promotion) loss() string {
	if p.Lossless {
		return "It has every acknowledged write."
	}
	text := "Any acknowledged write may be lost."
	if p.CurrentAt != nil {
		// The time is shown in whole seconds, rounded down, which errs on the safe side.
		text = fmt.Sprintf("Writes acknowledged after %v may be lost.", *p.CurrentAt)
	}
	if p.MissingWrites > 0 {
		text += fmt.Sprintf(" It is known to lack at least %s.", p.MissingWrites.Of("write"))
	}
	return text
}
