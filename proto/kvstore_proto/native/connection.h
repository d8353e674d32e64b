/* I/O on a non-blocking socket, up to a deadline, and for as long as bytes keep moving.
 *
 * Here and in the files built on this one, an int result is 0 or an errno. The end of the stream is ECONNRESET. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/uio.h>

#define MAX_PIECES_PER_SYSCALL 1024 /* Linux's IOV_MAX */

struct connection {
    int fd;
    double deadline_s; /* on CLOCK_MONOTONIC; may be infinite */
    double stall_s;    /* the longest wait in which no byte moves; 0 for no limit */
};

enum direction { SENDING, RECEIVING };

double monotonic_s(void);
bool is_overdue(const struct connection *connection);

/* While corked, TCP sends only full packets rather than a small one after each system call. Unix sockets ignore it. */
void set_cork(const struct connection *connection, bool corked);

/* Called after a system call has set errno. Returns 0 once that call is worth making again. */
int wait_to_retry(const struct connection *connection, enum direction direction);

/* Moves at least one byte of `pieces`, which must not be empty. */
int move_some(const struct connection *connection, enum direction direction, struct iovec *pieces, size_t count,
              size_t *moved);

/* Moves every byte, and overwrites `pieces` as it goes. */
int move_all(const struct connection *connection, enum direction direction, struct iovec *pieces, size_t count);

int send_bytes(const struct connection *connection, const void *data, size_t size);
int receive_bytes(const struct connection *connection, void *data, size_t size);
