package main

import (
	"strings"

	"github.com/grafana/grafana-foundation-sdk/go/cog"
	"github.com/grafana/grafana-foundation-sdk/go/common"
	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
	"github.com/grafana/grafana-foundation-sdk/go/prometheus"
	"github.com/grafana/grafana-foundation-sdk/go/stat"
	"github.com/grafana/grafana-foundation-sdk/go/table"
	"github.com/grafana/grafana-foundation-sdk/go/timeseries"
)

type panel = cog.Builder[dashboard.Panel]

type query struct{ expr, legend string }

var (
	datasource = common.DataSourceRef{Type: new("prometheus"), Uid: new("${datasource}")}
	selectors  = strings.NewReplacer("SERVERS", `instance=~"$instance"`, "TABLES", `instance=~"$instance", table=~"$table"`)
)

func target(expr string) *prometheus.DataqueryBuilder {
	return prometheus.NewDataqueryBuilder().Expr(selectors.Replace(expr)).RefId("A")
}

// variable offers the values that a label has on some series.
func variable(label, title, series string) *dashboard.QueryVariableBuilder {
	return dashboard.NewQueryVariableBuilder(label).Label(title).Datasource(datasource).
		Query(dashboard.StringOrMap{String: new("label_values(" + selectors.Replace(series) + ", " + label + ")")}).
		Refresh(dashboard.VariableRefreshOnTimeRangeChanged).Sort(dashboard.VariableSortAlphabeticalAsc).
		Multi(true).IncludeAll(true).AllValue(".+").
		Current(dashboard.VariableOption{
			Text: dashboard.StringOrArrayOfString{String: new("All")}, Value: dashboard.StringOrArrayOfString{String: new("$__all")},
		})
}

// trouble is a count that should be 0. With no data it is grey, never green.
func trouble(title, description, expr string) panel {
	return stat.NewPanelBuilder().Title(title).Description(description).Datasource(datasource).Span(4).Height(4).
		WithTarget(target(expr).Instant()).
		ReduceOptions(common.NewReduceDataOptionsBuilder().Calcs([]string{"lastNotNull"})).
		Orientation(common.VizOrientationAuto).GraphMode(common.BigValueGraphModeNone).ColorMode(common.BigValueColorModeBackground).
		Thresholds(dashboard.NewThresholdsConfigBuilder().Mode(dashboard.ThresholdsModeAbsolute).Steps([]dashboard.Threshold{
			{Color: "gray"}, {Value: new(0.0), Color: "green"}, {Value: new(1.0), Color: "red"},
		}))
}

func alerts(expr string) panel {
	return table.NewPanelBuilder().Title("Firing alerts").Description("docs/runbook.md has the repair of each.").
		Datasource(datasource).Span(24).Height(6).NoValue("None").
		WithTarget(target(expr).Instant().Format(prometheus.PromQueryFormatTable)).
		WithTransformation(dashboard.DataTransformerConfig{Id: "organize", Options: map[string]any{
			"excludeByName": map[string]bool{"Time": true, "Value": true, "__name__": true, "alertstate": true},
			"indexByName":   map[string]int{"alertname": 0, "severity": 1, "table": 2, "reason": 3, "operation": 4, "volume": 5, "instance": 6, "job": 7},
		}})
}

func chart(title, unit, description string, queries ...query) *timeseries.PanelBuilder {
	p := timeseries.NewPanelBuilder().Title(title).Description(description).Datasource(datasource).Span(8).Height(7).
		Unit(unit).Min(0).FillOpacity(10).
		Legend(common.NewVizLegendOptionsBuilder().ShowLegend(true).DisplayMode(common.LegendDisplayModeList).Placement(common.LegendPlacementBottom)).
		Tooltip(common.NewVizTooltipOptionsBuilder().Mode(common.TooltipDisplayModeMulti).Sort(common.SortOrderDescending))
	for i, q := range queries {
		p.WithTarget(target(q.expr).Range().LegendFormat(q.legend).RefId(string(rune('A' + i))))
	}
	return p
}

// incidents is a chart that has series only while something is wrong.
func incidents(title, unit, description string, queries ...query) panel {
	return chart(title, unit, description, queries...).NoValue("None")
}
