/* Recognises an input by its content, and hands it to the importer of its format. */
#include "cli.h"

#include <string.h>

typedef struct {
    const char *at;
    size_t left;
} head_reader;

static wsp_status read_head(void *user, void *buffer, size_t capacity, size_t *count) {
    head_reader *head = user;
    *count = head->left < capacity ? head->left : capacity;
    memcpy(buffer, head->at, *count);
    head->at += *count;
    head->left -= *count;
    return WSP_OK;
}

/* The first byte from `*at` on that is not white space, or 0. */
static char next_symbol(const head_reader *head, size_t *at) {
    while (*at < head->left && head->at[*at] && strchr(" \t\r\n", head->at[*at]))
        ++*at;
    return *at < head->left ? head->at[(*at)++] : '\0';
}

/* Two symbols tell JSON from a title such as "[run 3]". */
static bool looks_like_json(const head_reader *head) {
    size_t at = 0;
    char first = next_symbol(head, &at), second = next_symbol(head, &at);
    return (first == '{' || first == '[') && strchr("{}[]\"", second);
}

wsp_status cli_input_format(cli_input *input, cli_format *format) {
    head_reader head;
    head.at = cli_input_head(input, &head.left);
    if (head.left > 1 && head.at[0] == '\x80' && head.at[1] >= 2 && head.at[1] <= 5) {
        *format = CLI_FORMAT_SNAPSHOT;
        return WSP_OK;
    }
    if (looks_like_json(&head)) {
        *format = CLI_FORMAT_PROFILER;
        return WSP_OK;
    }
    /* In the order of cli_format. */
    const char *headers = "action,id,bytes|action,pointer,size|id,lower,upper,size";
    wsp_table *table;
    wsp_status status = wsp_table_open(read_head, &head, cli_input_name(input), headers, &table);
    if (!status) {
        *format = (cli_format)wsp_table_layout(table);
        wsp_table_close(table);
    }
    return status;
}

wsp_status cli_input_trace(cli_input *input, const char *device, wsp_trace **out) {
    (void)device;
    cli_format format;
    wsp_status status = cli_input_format(input, &format);
    return status ? status : wsp_trace_read_from(cli_input_read, input, cli_input_name(input), out);
}

wsp_status cli_load_trace(const cli_arguments *arguments, wsp_trace **out) {
    cli_input *input;
    wsp_status status = cli_input_open(cli_operand(arguments), &input);
    if (status)
        return status;
    status = cli_input_trace(input, cli_value(arguments, "trace-device"), out);
    cli_input_close(input);
    return status;
}
