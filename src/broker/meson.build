sources += files(
)
subdir('rules')
