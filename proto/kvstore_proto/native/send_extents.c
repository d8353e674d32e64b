#include "send_extents.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/sendfile.h>

#include "extents.h"

/* sendfile takes one extent a call. Shorter ones go faster copied, many to a call. */
#define MIN_SENDFILE_BYTES (32 * 1024)

struct pending {
    struct iovec pieces[MAX_PIECES_PER_SYSCALL];
    size_t count;
};

static int flush(const struct connection *connection, struct pending *pending)
{
    size_t count = pending->count;
    pending->count = 0;
    return move_all(connection, SENDING, pending->pieces, count);
}

/* Leaves in `extent` what sendfile refuses to send, as it does on hugetlbfs. */
static int send_from_file(const struct connection *connection, int file, struct extent *extent)
{
    while (extent->length) {
        if (is_overdue(connection))
            return ETIMEDOUT;
        ssize_t sent = sendfile(connection->fd, file, &(off_t){extent->offset}, extent->length);
        if (sent > 0) {
            extent->offset += sent;
            extent->length -= sent;
        } else if (sent == 0) {
            return EIO; /* The file is shorter than its segment. */
        } else if (errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP) {
            return 0;
        } else {
            int error = wait_to_retry(connection, SENDING);
            if (error)
                return error;
        }
    }
    return 0;
}

static struct extent take_adjacent(struct bytes extents, size_t *next)
{
    struct extent merged = extent_at(extents.data, (*next)++);
    for (; *next < extents.size / EXTENT_BYTES; ++*next) {
        struct extent following = extent_at(extents.data, *next);
        if (following.segment != merged.segment || following.offset != merged.offset + merged.length)
            break;
        merged.length += following.length;
    }
    return merged;
}

static int send_in_order(const struct connection *connection, struct bytes head, struct bytes extents,
                         struct bytes segments, struct bytes segment_fds)
{
    struct pending pending = {{{(void *)head.data, head.size}}, 1};
    int error;
    for (size_t next = 0; next < extents.size / EXTENT_BYTES;) {
        struct extent extent = take_adjacent(extents, &next);
        int file = (int)u32_at(segment_fds.data, extent.segment);
        if (extent.length >= MIN_SENDFILE_BYTES && file >= 0 &&
            ((error = flush(connection, &pending)) || (error = send_from_file(connection, file, &extent))))
            return error;
        if (extent.length)
            pending.pieces[pending.count++] = extent_piece(extent, segments);
        if (pending.count == MAX_PIECES_PER_SYSCALL && (error = flush(connection, &pending)))
            return error;
    }
    return flush(connection, &pending);
}

int send_extents(const struct connection *connection, struct bytes head, struct bytes extents, struct bytes segments,
                 struct bytes segment_fds)
{
    if (!extents.size)
        return send_bytes(connection, head.data, head.size);

    /* sendfile has no MSG_NOSIGNAL, so SIGPIPE is held back and discarded. A call that sent some bytes first raises
     * it too, and need not be followed by EPIPE. */
    sigset_t sigpipe, previous;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &previous);
    set_cork(connection, true);
    int error = send_in_order(connection, head, extents, segments, segment_fds);
    set_cork(connection, false);
    if (error)
        sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    return error;
}
