"""The subcommands. They import the numerical code only when they run, so that --help is instant."""
