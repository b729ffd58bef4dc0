# `awk -f layout.awk OLD.h NEW.h` writes C that compiles only if the new header's structs extend the old one's.

FNR == 1 { is_old = NR == 1 }
/^typedef struct [a-z_0-9]+ \{/ { name = $3; count = 0; next }
name == "" || /^ *(\/\/|$)/ { next }

!/^\}/ {
  field = $NF
  gsub(/^\*+|\[.*|;/, "", field)
  fields[is_old, name, ++count] = field
  if (is_old) bodies[name] = bodies[name] $0 "\n"
  next
}

is_old { counts[name] = count }
!is_old && name in counts { compare() }
{ name = "" }

function check(condition, complaint) {
  printf "_Static_assert(%s, \"%s: %s\");\n", condition, name, complaint
}

function compare(old, i, was, is) {
  if (!compared++) print "#include <zendnnl.h>"
  old = "struct old_" name
  print old " {\n" bodies[name] "};"
  for (i = 1; i <= counts[name]; ++i) {
    was = fields[1, name, i]; is = fields[0, name, i]
    # A struct of a fixed size grows into this.
    if (was == "reserved" && i == counts[name]) break
    check("offsetof(" old ", " was ") == offsetof(" name ", " is ")", was " has moved")
    check("sizeof(((" old "*)0)->" was ") == sizeof(((" name "*)0)->" is ")", was " has another size")
  }
  if (fields[1, name, 1] != "size") {
    check("sizeof(" old ") == sizeof(" name ")", "it does not state its size, so it cannot grow")
  } else if (count > counts[name]) {
    is = fields[0, name, counts[name] + 1]
    check("offsetof(" name ", " is ") >= sizeof(" old ")", is " lies in what older callers leave as padding")
  }
}

END { if (!compared) exit 1 }
