package cli

import (
	"context"
	"slices"
	"time"

	"tabletd/internal/status"
	"tabletd/thrift"
	"tabletd/thrift/admin"
)

// transferTimeout is long, since the server itself ends a transfer that stalls.
const transferTimeout = 7 * 24 * time.Hour

// Transfer runs an import or an export, shows its progress, and prints its warnings.
func Transfer(ctx context.Context, dial Dial, credential []byte, operation, table, directory string,
	call func(context.Context) (*admin.Transferred, error),
) (result *admin.Transferred, _ error) {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	err := watch(ctx, dial, credential, operation+" "+table, func() (err error) {
		result, err = call(ctx)
		return ExplainRefusal(err, table)
	}, func(ctx context.Context, client *thrift.Client) (string, error) {
		running, err := client.Admin.Transfers(ctx, credential)
		i := slices.IndexFunc(running, func(t *admin.Transfer) bool { return t.Table == table && t.Directory == directory })
		switch {
		case i < 0:
			return "waiting", err
		case running[i].Stage != "rewriting":
			return running[i].Stage, nil
		case running[i].ExpectedCells == 0:
			return status.Count(running[i].Cells).Of("cell"), nil
		}
		return ProgressBar(running[i].Cells, running[i].ExpectedCells) + ", " + status.Count(running[i].Cells).Of("cell"), nil
	})
	if err != nil {
		return nil, err
	}
	for _, warning := range result.Warnings {
		Warn("%s", warning)
	}
	return result, nil
}
