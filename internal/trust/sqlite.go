package trust

import "encoding/binary"

// This writes the least that SQLite's file format allows (sqlite.org/fileformat2.html): one table, no
// index, and no row longer than a page. An SQLite library would weigh more than the rest of Postern.

const (
	pageSize     = 16 << 10
	fileHeader   = 100
	leafPage     = 13
	interiorPage = 5
	// maxCell is the largest row that needs no overflow page.
	maxCell = pageSize - 35
)

// sqliteFile returns a database of one table. Page 1 is the schema, page 2 the table's root.
func sqliteFile(table, schema string, rows [][]any) []byte {
	const rootPage = 2
	leaves := [][][]byte{nil}
	var pointers [][]byte
	used := 0
	for i, row := range rows {
		cell := leafCell(i+1, row)
		if len(cell) > maxCell {
			continue
		}
		if used += len(cell) + 2; used > maxCell && len(leaves[0]) > 0 {
			pointers = append(pointers, appendVarint(binary.BigEndian.AppendUint32(nil, uint32(rootPage+len(leaves))), i))
			leaves, used = append(leaves, nil), len(cell)+2
		}
		leaves[len(leaves)-1] = append(leaves[len(leaves)-1], cell)
	}
	file := page(fileHeader, [][]byte{leafCell(1, []any{"table", table, table, byte(rootPage), schema})}, 0)
	if len(leaves) > 1 {
		file = append(file, page(0, pointers, rootPage+len(leaves))...)
	}
	for _, cells := range leaves {
		file = append(file, page(0, cells, 0)...)
	}
	copy(file, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(file[16:], pageSize)
	copy(file[18:], []byte{1, 1, 0, 64, 32, 32}) // rollback journal; the fixed payload fractions
	binary.BigEndian.PutUint32(file[28:], uint32(len(file)/pageSize))
	file[47], file[59] = 4, 1 // schema format 4; UTF-8
	return file
}

// page lays cells out from the end. It is an interior page if it has a right-most child.
func page(offset int, cells [][]byte, rightChild int) []byte {
	p := make([]byte, pageSize)
	header, at := p[offset:], offset+8
	header[0] = leafPage
	if rightChild != 0 {
		header[0], at = interiorPage, at+4
		binary.BigEndian.PutUint32(header[8:], uint32(rightChild))
	}
	content := pageSize
	for i, cell := range cells {
		content -= len(cell)
		copy(p[content:], cell)
		binary.BigEndian.PutUint16(p[at+2*i:], uint16(content))
	}
	binary.BigEndian.PutUint16(header[3:], uint16(len(cells)))
	binary.BigEndian.PutUint16(header[5:], uint16(content))
	return p
}

// leafCell encodes a row of strings, blobs and bytes. All else, and an empty blob, is NULL.
func leafCell(rowID int, row []any) []byte {
	var types, body []byte
	for _, value := range row {
		kind := 0
		switch v := value.(type) {
		case byte:
			kind, body = 1, append(body, v)
		case string:
			kind, body = 13+2*len(v), append(body, v...)
		case []byte:
			if len(v) > 0 {
				kind, body = 12+2*len(v), append(body, v...)
			}
		}
		types = appendVarint(types, kind)
	}
	size := len(types) + 1 // the header's size counts the varint that gives it
	if size > 0x7f {
		size++
	}
	payload := append(append(appendVarint(nil, size), types...), body...)
	return append(appendVarint(appendVarint(nil, len(payload)), rowID), payload...)
}

// appendVarint writes SQLite's varint, which unlike Go's puts the high bits first.
func appendVarint(b []byte, n int) []byte {
	shift := 0
	for n>>(shift+7) != 0 {
		shift += 7
	}
	for ; shift > 0; shift -= 7 {
		b = append(b, byte(n>>shift)|0x80)
	}
	return append(b, byte(n)&0x7f)
}
