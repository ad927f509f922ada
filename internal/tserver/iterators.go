package tserver

import (
	"bytes"
	"encoding/gob"
	"encoding/json"

	"tabletd/iterator"
)

// Iterators are those that come with a call. Their strings may hold any bytes, which
// JSON's may not, so between servers they travel as gob.
type Iterators []iterator.Setting

// MarshalJSON implements json.Marshaler.
func (its Iterators) MarshalJSON() ([]byte, error) {
	var encoded bytes.Buffer
	if len(its) > 0 {
		if err := gob.NewEncoder(&encoded).Encode([]iterator.Setting(its)); err != nil {
			return nil, err
		}
	}
	return json.Marshal(encoded.Bytes())
}

// UnmarshalJSON implements json.Unmarshaler.
func (its *Iterators) UnmarshalJSON(text []byte) error {
	var encoded []byte
	if err := json.Unmarshal(text, &encoded); err != nil || len(encoded) == 0 {
		return err
	}
	return gob.NewDecoder(bytes.NewReader(encoded)).Decode((*[]iterator.Setting)(its))
}
