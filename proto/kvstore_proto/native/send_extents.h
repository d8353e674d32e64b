/* A node's reply over TCP: a head, then bytes of its segments, without a copy where the system allows. */
#pragma once

#include "connection.h"
#include "packed.h"

/* Every extent is inside its segment, and each segment maps its file from offset 0. */
int send_extents(const struct connection *connection, struct bytes head, struct bytes extents, struct bytes segments,
                 struct bytes segment_fds);
