/* Temporaries from the workspace that each thread has without any set-up. */
#include <stdio.h>
#include <wspool/workspace.h>

static int fail(void) {
    fprintf(stderr, "%s\n", wsp_last_error());
    return 1;
}

int main(void) {
    wsp_workspace *workspace = wsp_workspace_default("host");
    const int device_id = 0;
    float *packed = wsp_workspace_alloc(workspace, device_id, 1024 * sizeof(float));
    float *sums = wsp_workspace_alloc(workspace, device_id, 64 * sizeof(float));
    if (!packed || !sums)
        return fail();

    if (wsp_workspace_release(workspace) == WSP_E_IN_USE)
        puts(wsp_last_error());

    wsp_workspace_free(workspace, device_id, packed); /* in any order */
    wsp_workspace_free(workspace, device_id, sums);
    return wsp_workspace_release(workspace) ? fail() : 0;
}
