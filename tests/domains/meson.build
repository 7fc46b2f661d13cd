# These programs are never run. Each fails to link if a file of its domain calls beyond what the
# table allows. They lie apart from sbx, since a step is given each program in a folder on PATH.
empty_main = static_library('empty-main', '../tools/empty_main.c')
foreach name, callable : domains
  allowed = [empty_main]
  foreach other : callable
    allowed += get_variable(other + '_archive')
  endforeach
  executable(
    name,
    link_whole: get_variable(name + '_archive'),
    link_with: allowed,
    dependencies: common,
  )
endforeach
