package iterator

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

var datePattern = regexp.MustCompile(`^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)(\d\d) *(?:([A-Za-z]+)|(?i:GMT)([+-])(\d\d?):(\d\d)|([+-])(\d\d)(\d\d))$`)

// zoneMinutes gives the offsets of common zone names, as Java reads them on a
// machine whose own zone is UTC.
var zoneMinutes = map[string]int{
	"GMT": 0, "UTC": 0, "WET": 0, "WEST": 60, "CET": 60, "CEST": 120, "EET": 120, "EEST": 180, "JST": 540,
	"EST": -300, "EDT": -240, "CST": -360, "CDT": -300, "MST": -420, "MDT": -360, "PST": -480, "PDT": -420,
}

// firstGregorianYear is the first year that Java's calendar and Go's agree on.
const firstGregorianYear = 1583

// parseTimestamp reads LONG<n>, or a date in Java's format yyyyMMddHHmmssz as
// milliseconds. As in Java, a field that is too large carries into the next.
func parseTimestamp(text string) (int64, error) {
	if digits, ok := strings.CutPrefix(text, "LONG"); ok {
		if n, err := strconv.ParseInt(digits, 10, 64); err == nil {
			return n, nil
		}
	}
	parts := datePattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("%q is neither LONG<n> nor a date such as 20240131235959GMT", text)
	}
	// Of the two ways to write an offset, the one not used has left empty parts.
	number := func(digits string) int {
		n, _ := strconv.Atoi(digits) // the pattern allows only a few digits
		return n
	}
	name, sign, hours, minutes := parts[7], parts[8]+parts[11], number(parts[9]+parts[12]), number(parts[10]+parts[13])
	offset, known := zoneMinutes[strings.ToUpper(name)]
	if name == "" {
		offset, known = number(sign+"1")*(hours*60+minutes), hours < 24 && minutes < 60
	}
	if !known {
		return 0, fmt.Errorf("%q has an unknown time zone: use GMT, or an offset such as +0530", text)
	}
	date := time.Date(number(parts[1]), time.Month(number(parts[2])), number(parts[3]),
		number(parts[4]), number(parts[5]), number(parts[6]), 0, time.FixedZone("", offset*60))
	if min(number(parts[1]), date.Year()) < firstGregorianYear {
		return 0, fmt.Errorf("%q is before the year %d: use LONG<n>", text, firstGregorianYear)
	}
	return date.UnixMilli(), nil
}
