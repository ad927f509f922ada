package shell

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"tabletd/cell"
	"tabletd/internal/cli"
)

var (
	userFlag       = &flag{short: "u", long: "user", value: aUser, help: "This user."}
	setAuthsFlag   = &flag{short: "s", long: "scan-authorizations", value: "A,B", help: "Replace them with these."}
	clearAuthsFlag = &flag{short: "c", long: "clear-authorizations", help: "Remove them all."}
)

func userCommands() []*command {
	setOrClear := []*flag{setAuthsFlag, clearAuthsFlag}
	return []*command{{
		names: []string{"createuser"}, summary: "Create a user. It asks for the password.", args: []placeholder{"NAME"}, asksPassword: true,
		run: func(c *call) error {
			password, err := c.askNewPassword(c.args[0])
			if err != nil {
				return err
			}
			return c.Client.Proxy.CreateLocalUser(c.ctx, c.credential(), c.args[0], []byte(password))
		},
	}, {
		names: []string{"passwd"}, summary: "Change a password: your own, unless -u names a user.", flags: []*flag{userFlag}, asksPassword: true,
		run: changePassword,
	}, {
		names: []string{"dropuser", "deleteuser"}, summary: "Delete a user.", args: []placeholder{aUser}, flags: []*flag{forceFlag},
		run: func(c *call) error {
			if c.args[0] == c.User {
				return errors.New("you cannot delete yourself")
			}
			if sure, err := c.confirm(forceFlag, "dropuser { "+c.args[0]+" }"); !sure {
				return err
			}
			return c.Client.Proxy.DropLocalUser(c.ctx, c.credential(), c.args[0])
		},
	}, {
		names: []string{"users"}, summary: "List the users.", flags: []*flag{jsonFlag},
		run: func(c *call) error {
			users, err := c.Client.Proxy.ListLocalUsers(c.ctx, c.credential())
			if err != nil {
				return err
			}
			slices.Sort(users)
			return c.printList(users)
		},
	}, {
		names: []string{"user"}, summary: "Log in as another user.", args: []placeholder{aUser}, asksPassword: true,
		run: func(c *call) error {
			password, err := c.ask("Enter password for user "+c.args[0]+": ", aPassword)
			if err != nil {
				return err
			}
			return c.login(c.args[0], password)
		},
	}, {
		names: []string{"whoami"}, summary: "Print your user name.", flags: []*flag{jsonFlag},
		run: func(c *call) error {
			user, err := c.chosenUser()
			if err != nil {
				return err
			} else if c.json() {
				return cli.WriteJSON(c.out, cli.Printable(user))
			}
			c.printf("%s", user)
			return nil
		},
	}, {
		names: []string{"setauths"}, summary: "Set the authorizations that a user may read with: your own, unless -u names one.",
		flags: append([]*flag{userFlag}, setOrClear...), exclusive: [][]*flag{setOrClear}, required: [][]*flag{setOrClear},
		run: func(c *call) error {
			user, err := c.chosenUser()
			if err != nil {
				return err
			}
			return c.Client.Proxy.ChangeUserAuthorizations(c.ctx, c.credential(), user, byteSet(splitCommas(c.text(setAuthsFlag))))
		},
	}, {
		names: []string{"getauths"}, summary: "Print them.", flags: []*flag{userFlag, jsonFlag},
		run: getAuthorizations,
	}}
}

// chosenUser is the user of -u, or whoever is logged in.
func (c *call) chosenUser() (string, error) {
	switch {
	case c.has(userFlag):
		return c.text(userFlag), nil
	case c.User == "":
		return "", errors.New("the shared secret acts as root or as general.server.secret.user, and the server does not say which: name a user with -u, or log in with: user NAME")
	}
	return c.User, nil
}

func (c *call) askNewPassword(user string) (string, error) {
	password, err := c.ask(fmt.Sprintf("Enter new password for '%s': ", user), aPassword)
	if err != nil {
		return "", err
	}
	again, err := c.ask(fmt.Sprintf("Please confirm new password for '%s': ", user), aPassword)
	if err == nil && again != password {
		err = errors.New("the passwords do not match")
	}
	return password, err
}

func (c *call) login(user, password string) error {
	credential, err := c.Client.Proxy.Login(c.ctx, user, map[string]string{"password": password})
	if raised, said := cli.ServerError(err); raised {
		return cli.Advise(said) // Explain would blame the credential that the shell began with
	} else if err != nil {
		return err
	}
	c.Client.Credential, c.User = credential, user
	return nil
}

func changePassword(c *call) error {
	user, err := c.chosenUser()
	if err != nil {
		return err
	}
	// All the answers are read before any is checked, or pasted ones would be run as commands.
	var current string
	if c.User != "" {
		if current, err = c.ask(fmt.Sprintf("Enter current password for '%s': ", c.User), aPassword); err != nil {
			return err
		}
	}
	password, err := c.askNewPassword(user)
	if err == nil && c.User != "" {
		err = c.login(c.User, current)
	}
	if err != nil {
		return err
	}
	if err := c.Client.Proxy.ChangeLocalUserPassword(c.ctx, c.credential(), user, []byte(password)); err != nil || user != c.User {
		return err
	}
	return c.login(user, password) // the old token ended with the old password
}

func getAuthorizations(c *call) error {
	user, err := c.chosenUser()
	if err != nil {
		return err
	}
	authorizations, err := c.Client.Proxy.GetUserAuthorizations(c.ctx, c.credential(), user)
	if err != nil {
		return err
	}
	shown := make([]string, len(authorizations))
	for i, a := range authorizations {
		shown[i] = cell.Escape(a)
	}
	slices.SortFunc(shown, func(a, b string) int {
		return cmp.Or(cmp.Compare(strings.ToLower(a), strings.ToLower(b)), cmp.Compare(a, b))
	})
	if c.json() {
		return c.printList(shown)
	}
	c.printf("%s", strings.Join(shown, ","))
	return nil
}
