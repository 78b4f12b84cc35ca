/* The wspool command: finds the subcommand and runs it. */
#include "cli.h"

#include <errno.h>
#include <string.h>

static const cli_command *commands[16]; /* by name, and ends with NULL */

void cli_register(const cli_command *command) {
    size_t at = 0;
    while (commands[at])
        at++;
    for (; at && strcmp(commands[at - 1]->name, command->name) > 0; at--)
        commands[at] = commands[at - 1];
    commands[at] = command;
}

static void print_help(FILE *file) {
    fputs("usage: wspool COMMAND [OPTIONS]\n\ncommands:\n", file);
    for (const cli_command **command = commands; *command; command++)
        fprintf(file, "  %-9s %s\n", (*command)->name, (*command)->summary);
    fputs("\n'wspool COMMAND --help' lists its options, and 'wspool --version' the version.\n"
          "Exit status: 0 done, 1 bad input or failed work, 2 bad usage.\n",
          file);
}

static int dispatch(int argc, char **argv) {
    if (argc < 2) {
        print_help(stderr);
        return CLI_USAGE;
    }
    if (!strcmp(argv[1], "help") && argc > 2)
        return dispatch(3, (char *[]){argv[0], argv[2], "--help", NULL});
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help")) {
        print_help(stdout);
        return CLI_DONE;
    }
    if (!strcmp(argv[1], "--version")) {
        printf("wspool %s\n", wsp_version());
        return CLI_DONE;
    }
    for (const cli_command **command = commands; *command; command++)
        if (!strcmp(argv[1], (*command)->name))
            return cli_run(*command, argc - 1, argv + 1);
    return cli_usage_error(NULL, "unknown command '%s'", argv[1]);
}

int main(int argc, char **argv) {
    int exit_status = dispatch(argc, argv);
    cli_progress_end();
    if ((fflush(stdout) != 0 || ferror(stdout)) && exit_status == CLI_DONE)
        return cli_finish(wsp_set_error(WSP_E_IO, "cannot write standard output: %s",
                                        strerror(errno ? errno : EIO)));
    return exit_status;
}
