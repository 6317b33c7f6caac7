/* A real plaitfsd on loopback, and clients that send it raw requests with no kernel in front.
 *
 * The working directory becomes a scratch one, which holds the export "data", a second export
 * "other", and a directory "outside" with a file "secret". Without root, the program is skipped. */
#pragma once

#include "client/client.h"
#include "unit/scratch.h"
#include "unit/unit.h"

#define ALICE 4001u
#define BOB 4002u
#define NOBODY 65534u
#define NO_SQUASH "root_squash = no\n"

/* Makes the scratch directory. All is cleaned up when the test's process ends. */
void lab_open(void);
/* The lines go into [server] and [export data]. The server runs as `uid`. */
void server_start(const char *server_lines, const char *export_lines, uid_t uid);
void server_restart(int signal);
/* lab_open(), server_start() as root, and connect_to("/data"). */
struct client *serve_data(const char *export_lines);

/* With the key in "key". */
struct client *connect_to(const char *target);
int try_to_connect(const char *target, const char *key_file, struct client **client,
                   struct failure *failure);
void disconnect(struct client *client);

/* Sends a request, and returns its status. The rest is in `answer`, whose handle, ticket and data
 * last until the test ends. */
extern struct file_reply answer;
int send_request(struct client *client, struct file_request request);
#define ASK(client, ...) send_request(client, (struct file_request){.op = __VA_ARGS__})
#define EXPECT(status, client, ...) ck_assert_int_eq(ASK(client, __VA_ARGS__), status)

#define TEXT(text) span_of_text(text)
#define AS(id) ((struct caller){.uid = (id), .gid = (id)})

/* The handle of a path, looked up as root, or as the owner of each directory on the way. */
struct span handle_of(struct client *client, const char *path);
/* Opens a path as `uid`, and returns the file's id. */
uint64_t open_as(struct client *client, uid_t uid, const char *path, uint32_t flags);
