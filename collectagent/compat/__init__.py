"""The replaced tools' command lines and files, translated onto the one cycle."""
