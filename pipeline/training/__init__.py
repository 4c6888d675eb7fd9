"""The main loop, its training strategies, the publish policy, commits and recovery."""
