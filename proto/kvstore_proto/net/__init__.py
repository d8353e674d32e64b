"""How processes talk: frames, sockets with deadlines, the handshake, and Mooncake Transfer Engine."""
