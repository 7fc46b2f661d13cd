subdir('mcp')
